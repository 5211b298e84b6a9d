#include "cache/origin/stored_attributes.h"

#include <algorithm>
#include <latch>

#include "base/backoff.h"
#include "base/thread_pool.h"

namespace warmset::origin {
namespace {

constexpr int kParallelRequests = 64;

absl::Status Complete(Origin& origin, Entry& entry, absl::Time deadline, Clock& clock,
                      const std::stop_token& stop) {
  Backoff backoff(absl::Milliseconds(100), absl::Seconds(5));
  while (!stop.stop_requested()) {
    const absl::StatusOr<Entry> stored = origin.WithStoredAttributes(entry, stop);
    if (stored.ok() && stored->object.key == entry.object.key) entry = *stored;
    // One object that is gone or forbidden must not fail the listing. Reading it gives the error.
    if (stored.ok() || absl::IsNotFound(stored.status()) ||
        absl::IsPermissionDenied(stored.status())) {
      return absl::OkStatus();
    }
    if (!IsTransient(stored.status()) || clock.Now() >= deadline)
      return AsOriginError(stored.status());
    clock.SleepFor(backoff.Next(), stop);
  }
  return absl::CancelledError("the listing was stopped");
}

}  // namespace

absl::Status ListWithStoredAttributes(Origin& origin, const ListOptions& options,
                                      const PageSink& sink, Clock& clock) {
  ThreadPool pool(kParallelRequests);
  return origin.List(options, [&](std::vector<Entry> page) {
    const absl::Time deadline = clock.Now() + options.timeout;
    std::vector<absl::Status> statuses(page.size());
    std::latch completed(std::ssize(page));
    for (std::size_t i = 0; i < page.size(); ++i) {
      pool.Submit([&, i](const std::stop_token&) {
        statuses[i] = Complete(origin, page[i], deadline, clock, options.stop);
        completed.count_down();
      });
    }
    completed.wait();
    const auto failed = std::ranges::find_if_not(statuses, &absl::Status::ok);
    return failed == statuses.end() ? sink(std::move(page)) : *failed;
  });
}

}  // namespace warmset::origin
