#include "cache/peer/listing_transfer.h"

#include <openssl/crypto.h>

#include "absl/time/clock.h"
#include "base/text.h"
#include "cache/index/records.h"
#include "proto/peer.pb.h"

namespace warmset::peer {
namespace {

using index::ListingSource;

// For an answer that needs no origin, and between the pages of any.
constexpr absl::Duration kAnswerWithin = absl::Seconds(10);

constexpr absl::Duration kListingPollInterval = absl::Milliseconds(500);

// Sweeping the largest index, with nothing to remove, shows no progress for nearly this long.
constexpr absl::Duration kStuckAfter = absl::Minutes(1);

// Returns the last reply.
absl::StatusOr<v1::Reply> Call(const Link& lender, const v1::Request& request,
                               const origin::PageSink& sink, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::unique_ptr<FrameChannel> wire, lender.DialAnew(stop));
  const std::stop_callback hang_up(stop, [&] { wire->Close(); });
  wire->Post(request);
  const bool waits = request.borrow().wait() || request.borrow().fresh();
  std::string page;
  for (absl::Duration limit = waits ? absl::InfiniteDuration() : kAnswerWithin;;
       limit = kAnswerWithin) {
    v1::Reply reply;
    ASSIGN_OR_RETURN(const std::size_t body_bytes, wire->Receive(reply, limit));
    if (!reply.refusal().empty()) {
      return Error(Code::kFailedPrecondition, Reason::kPeerRefused, "{}", reply.refusal());
    }
    if (reply.last()) return reply;
    page.resize(body_bytes);
    RETURN_IF_ERROR(wire->ReadBody(page));
    if (ChecksumOf(page) != reply.checksum() || !sink) {
      return absl::DataLossError("a page of the listing is damaged");
    }
    RETURN_IF_ERROR(sink(index::DecodeEntries(page)));
  }
}

absl::Status AwaitListing(index::Index& index, index::Lister& lister, bool fresh,
                          const std::function<bool()>& may_wait, const std::stop_token& closed) {
  // It may go on trying for minutes, and the borrower may have better luck at the origin.
  RETURN_IF_ERROR(lister.health().error);
  const std::stop_source over;
  const std::stop_callback end(closed, [&] { over.request_stop(); });
  const std::jthread watcher([&](const std::stop_token& done) {
    std::uint64_t seen = 0;
    for (absl::Time moved = Clock::Real().Now();
         may_wait() && Clock::Real().Now() - moved < kStuckAfter &&
         Clock::Real().SleepFor(kListingPollInterval, done);) {
      // A senior of its own is watched in the same way.
      const index::Lister::Health health = lister.health();
      const std::uint64_t progress =
          health.pages + index.GetState().value_or(index::State()).revision;
      if (std::exchange(seen, progress) != progress || health.borrowing)
        moved = Clock::Real().Now();
    }
    over.request_stop();
  });
  return fresh ? lister.Refresh(absl::InfiniteDuration(), over.get_token())
               : lister.AwaitListing(absl::InfiniteDuration(), over.get_token());
}

absl::Status SendPage(FrameChannel& wire, const std::vector<origin::Entry>& entries) {
  const auto page = std::make_shared<std::string>();
  for (const origin::Entry& entry : entries) index::AppendEntry(*page, entry);
  v1::Reply reply;
  reply.set_checksum(ChecksumOf(*page));
  wire.Post(reply, {page, *page});
  return wire.AwaitRoom();
}

}  // namespace

absl::StatusOr<ListingSource::ListingResult> RequestListing(
    const Link& lender, const std::string& pass, const ListingSource::ListingRequest& wish,
    const origin::PageSink& sink) {
  v1::Request request;
  request.set_pass(pass);
  v1::Borrow& borrow = *request.mutable_borrow();
  borrow.set_wait(wish.which == ListingSource::Which::kFirst);
  borrow.set_fresh(wish.which == ListingSource::Which::kFresh);
  borrow.set_can_wait(wish.which == ListingSource::Which::kNewest);
  borrow.set_has_folder(wish.directory.has_value());
  borrow.set_folder(wish.directory.value_or(""));
  borrow.set_digest(wish.digest);
  const absl::StatusOr<v1::Reply> reply = Call(lender, request, sink, wish.stop);
  RETURN_IF_ERROR(Annotate(reply.status(), "{}", lender.node()));
  const auto& examples = reply->skipped_examples();
  return ListingSource::ListingResult{
      .unchanged = reply->unchanged() && wish.digest != 0,
      .stamp = reply->stamp(),
      .age = absl::Seconds(borrow.fresh() ? 0 : reply->age_seconds()),
      .skipped = {reply->skipped(), {examples.begin(), examples.end()}}};
}

absl::Status AskToVouch(const Link& lender, const std::string& pass, const std::string& identity,
                        const std::stop_token& stop) {
  v1::Request request;
  request.set_pass(pass);
  request.mutable_vouch()->set_identity(identity);
  return Call(lender, request, nullptr, stop).status();
}

absl::Status SendListing(index::Index& index, index::Lister& lister, const v1::Borrow& request,
                         const std::function<bool()>& may_wait, FrameChannel& wire) {
  ASSIGN_OR_RETURN(index::State state, index.GetState());
  if (request.fresh() || (request.wait() && !state.listed)) {
    if (!may_wait()) return absl::FailedPreconditionError("it does not list for this node");
    RETURN_IF_ERROR(AwaitListing(index, lister, request.fresh(), may_wait, wire.closed()));
    ASSIGN_OR_RETURN(state, index.GetState());
  }
  if (!state.listed) return absl::FailedPreconditionError("it has no listing yet");

  v1::Reply last;
  last.set_last(true);
  last.set_unchanged(request.digest() != 0 && request.digest() == state.digest);
  if (!last.unchanged()) {
    const auto directory = request.has_folder() ? std::optional(request.folder()) : std::nullopt;
    RETURN_IF_ERROR(ReadAsListing(index, directory, std::bind_front(SendPage, std::ref(wire))));
  }
  last.set_stamp(state.stamp);
  last.set_age_seconds(
      std::max<std::int64_t>(0, absl::ToInt64Seconds(absl::Now() - state.listed_at)));
  last.set_skipped(state.skipped.count);
  for (const std::string& example : state.skipped.examples) last.add_skipped_examples(example);
  wire.Post(last);
  return absl::OkStatus();
}

absl::Status AnswerVouch(index::Index& index, const v1::Vouch& request, FrameChannel& wire) {
  ASSIGN_OR_RETURN(const index::State state, index.GetState());
  const std::string& proven = state.proven_identity;
  if (proven.empty() || proven.size() != request.identity().size() ||
      CRYPTO_memcmp(proven.data(), request.identity().data(), proven.size()) != 0) {
    return absl::FailedPreconditionError("it has not proved those credentials");
  }
  v1::Reply last;
  last.set_last(true);
  wire.Post(last);
  return absl::OkStatus();
}

void Refuse(const absl::Status& cause, FrameChannel& wire) {
  v1::Reply last;
  last.set_last(true);
  last.set_refusal(cause.message().empty() ? "it failed" : Printable(Message(cause)));
  wire.Post(last);
}

}  // namespace warmset::peer
