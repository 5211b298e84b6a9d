#pragma once

#include <stop_token>

namespace warmset {

// Returns a token that is stopped by SIGTERM, SIGINT or SIGHUP. Also ignores SIGPIPE. Call this
// once, before any thread is started, so that every thread inherits the mask that blocks these
// signals.
std::stop_token StopOnSignal();

}  // namespace warmset
