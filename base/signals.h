#pragma once

#include <stop_token>

namespace warmset {

// A token that SIGTERM, SIGINT or SIGHUP stops. Also ignores SIGPIPE. Call it once, before any
// thread is started, since threads inherit the blocking of these signals.
std::stop_token StopOnSignal();

}  // namespace warmset
