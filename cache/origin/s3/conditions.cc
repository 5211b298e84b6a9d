#include "cache/origin/s3/conditions.h"

namespace warmset::origin {

absl::StatusOr<HttpResponse> S3Conditions::Send(Call call, const Precondition& precondition) {
  if (!precondition) return client_.Send(call);
  // A second copy of the request would conflict with the first.
  call.may_resend = false;
  if (omitted()) return client_.Send(call);

  const bool matches = *precondition != kNoFile;
  const char* quote = false_conflicts_ >= kFalseConflictsUntilUnquoted ? "" : "\"";
  Call conditional = call;
  conditional.headers[matches ? "if-match" : "if-none-match"] =
      matches ? quote + *precondition + quote : "*";
  absl::StatusOr<HttpResponse> reply = client_.Send(conditional);
  const bool is_upload = call.method != "DELETE" && !call.headers.contains("x-amz-copy-source");
  if (reply.ok() && matches && is_upload) has_matched_ = true;
  if (IsVersionGone(reply.status())) return ConflictError();
  if (ErrnoOf(reply.status()) != EOPNOTSUPP) return reply;

  reply = client_.Send(call);
  // A server may take conditions on an upload, and not on a copy or a deletion.
  if (reply.ok() && is_upload) rejected_ = true;
  return reply;
}

void S3Conditions::NoteFalseConflict(int before) {
  if (!has_matched_) false_conflicts_.compare_exchange_strong(before, before + 1);
}

absl::StatusOr<bool> S3Conditions::AreHonoured(const Call& put,
                                               const std::function<absl::Status()>& before_write) {
  if (omitted()) return false;
  Verdict verdict = Verdict::kUntested;
  if (!verdict_.compare_exchange_strong(verdict, Verdict::kTesting)) {
    if (verdict == Verdict::kTesting) return absl::UnavailableError("the test has not finished");
    return verdict == Verdict::kHonoured;
  }
  const absl::Status ready = before_write();
  const absl::StatusOr<bool> honoured = ready.ok() ? Probe(put) : ready;
  if (!ready.ok() || IsTransient(honoured.status()) || absl::IsCancelled(honoured.status())) {
    verdict_ = Verdict::kUntested;
    return honoured.status();
  }
  verdict_ = honoured.value_or(false) ? Verdict::kHonoured : Verdict::kNotHonoured;
  return honoured.value_or(false);
}

// Sends the three kinds of write that must be refused, and a deletion that may be.
absl::StatusOr<bool> S3Conditions::Probe(const Call& put) {
  const auto is_refused = [&](const std::string& version) -> absl::StatusOr<bool> {
    const absl::Status status = Send(put, version).status();
    if (status.ok()) has_matched_ = false;  // It was ignored, which proves nothing.
    if (!IsConflict(status)) RETURN_IF_ERROR(status);
    return !status.ok();
  };
  const std::string wrong_version(32, '0');
  ASSIGN_OR_RETURN(const bool on_missing, is_refused(wrong_version));
  if (on_missing) RETURN_IF_ERROR(client_.Send(put).status());  // Otherwise that made the object.
  ASSIGN_OR_RETURN(refuses_taken_names_, is_refused(kNoFile));
  const bool refused_both = on_missing && refuses_taken_names_;
  ASSIGN_OR_RETURN(const bool honoured, refused_both ? is_refused(wrong_version) : false);
  const Call remove{.method = "DELETE", .name = put.name, .stop = put.stop};
  spares_other_versions_ = IsConflict(Send(remove, wrong_version).status());
  return honoured;
}

}  // namespace warmset::origin
