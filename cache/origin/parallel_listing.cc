#include "cache/origin/parallel_listing.h"

#include <algorithm>
#include <deque>
#include <list>
#include <optional>
#include <thread>
#include <utility>

#include "base/mutex.h"
#include "cache/origin/split.h"

namespace warmset::origin {
namespace {

// The keys after `next.after`, up to and including `last`.
struct Range {
  PageRequest next;
  std::optional<std::string> last;
};

// Fetches pages, each on a thread of its own: that costs little beside a request. All calls come
// from one thread.
class Fetches {
 public:
  explicit Fetches(const PageSource& source) : source_(source) {}
  ~Fetches() {
    Cancel();
    fetches_.clear();
  }
  Fetches(const Fetches&) = delete;
  Fetches& operator=(const Fetches&) = delete;

  std::size_t size() const { return fetches_.size(); }

  // Unlike the rest, safe from any thread.
  void Cancel() { stop_.request_stop(); }

  void Start(Range range) {
    const auto fetch = fetches_.emplace(fetches_.end());
    fetch->range = std::move(range);
    fetch->thread = std::jthread([this, fetch] {
      fetch->page = source_(fetch->range.next, stop_.get_token());
      const MutexLock lock(mutex_);
      done_.push_back(fetch);
      changed_.NotifyOne();
    });
  }

  std::pair<Range, absl::StatusOr<Page>> TakeNext() {
    const auto fetch = WaitForOne();
    fetch->thread.join();
    std::pair result(std::move(fetch->range), std::move(fetch->page));
    fetches_.erase(fetch);
    return result;
  }

 private:
  struct Fetch {
    Range range;
    absl::StatusOr<Page> page;
    std::jthread thread;
  };

  std::list<Fetch>::iterator WaitForOne() {
    const MutexLock lock(mutex_);
    while (done_.empty()) changed_.Wait(mutex_);
    const auto fetch = done_.front();
    done_.pop_front();
    return fetch;
  }

  const PageSource& source_;
  std::stop_source stop_;
  std::list<Fetch> fetches_;
  Mutex mutex_;
  CondVar changed_;
  std::deque<std::list<Fetch>::iterator> done_ ABSL_GUARDED_BY(mutex_);
};

// Gathers what ChooseSplit needs to know.
class Splitter {
 public:
  std::optional<std::string> AfterFullPage(const std::vector<Entry>& page, const Range& range,
                                           std::size_t open_ranges) {
    if (++full_pages_ == 1) first_key_ = page.front().object.key;
    for (std::size_t i = 1; i < page.size(); ++i) {
      LearnAlphabet(page[i - 1].object.key, page[i].object.key, alphabet_);
    }
    std::optional<std::string> split = ChooseSplit({.full_pages = full_pages_,
                                                    .splits = splits_,
                                                    .open_ranges = open_ranges,
                                                    .alphabet = alphabet_,
                                                    .first_key = first_key_,
                                                    .page_first = page.front().object.key,
                                                    .page_last = page.back().object.key,
                                                    .range_last = range.last});
    if (split) ++splits_;
    return split;
  }

 private:
  std::size_t full_pages_ = 0;
  std::size_t splits_ = 0;
  std::string alphabet_;
  std::string first_key_;
};

}  // namespace

absl::Status ListInParallel(const PageSource& source, const PageSink& sink,
                            const std::stop_token& stop) {
  Splitter splitter;
  Fetches fetches(source);
  const std::stop_callback cancel(stop, [&] { fetches.Cancel(); });
  fetches.Start({});
  while (fetches.size() > 0) {
    auto [range, page] = fetches.TakeNext();
    if (stop.stop_requested()) return Error(Code::kCancelled, "it was cancelled");
    RETURN_IF_ERROR(page.status());

    std::vector<Entry>& entries = page->entries;
    const std::size_t beyond = std::erase_if(entries, [&last = range.last](const Entry& entry) {
      return last && entry.object.key > *last;
    });
    // The next requests go out first, and run while the sink works.
    if (beyond == 0 && !page->next_token.empty()) {
      range.next.token = std::move(page->next_token);
      if (!entries.empty()) {
        range.next.after = entries.back().object.key;
        if (const auto split = splitter.AfterFullPage(entries, range, fetches.size() + 1)) {
          fetches.Start({.next = {.after = *split}, .last = std::exchange(range.last, split)});
        }
      }
      fetches.Start(std::move(range));
    }
    if (!entries.empty()) RETURN_IF_ERROR(sink(std::move(entries)));
  }
  return absl::OkStatus();
}

}  // namespace warmset::origin
