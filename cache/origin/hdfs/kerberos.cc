#include "cache/origin/hdfs/kerberos.h"

#include <gssapi/gssapi.h>
#include <gssapi/gssapi_ext.h>
#include <krb5.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "absl/time/clock.h"
#include "base/backoff.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/fiber.h"
#include "base/log.h"
#include "base/text.h"
#include "base/threads.h"

namespace warmset::origin {
namespace {

constexpr absl::Duration kFirstLoginTimeout = absl::Seconds(20);
constexpr absl::Duration kRetryDelayAfterRejection = absl::Minutes(1);

gss_OID Spnego() {
  static std::array<unsigned char, 6> bytes = {0x2b, 6, 1, 5, 5, 2};  // 1.3.6.1.5.5.2
  static gss_OID_desc oid = {bytes.size(), bytes.data()};
  return &oid;
}

absl::Status GssError(OM_uint32 major, OM_uint32 minor) {
  OM_uint32 ignored = 0;
  OM_uint32 more = 0;
  gss_buffer_desc text{};
  gss_display_status(&ignored, minor != 0 ? minor : major,
                     minor != 0 ? GSS_C_MECH_CODE : GSS_C_GSS_CODE, GSS_C_NO_OID, &more, &text);
  const std::string cause = Printable({static_cast<const char*>(text.value), text.length});
  gss_release_buffer(&ignored, &text);
  return Error(Code::kUnavailable, "cannot use the Kerberos ticket: {}", cause);
}

// The tickets from one login, in their own credential cache. One thread fills the cache; after that
// any thread may call Negotiate.
class TicketCache {
 public:
  TicketCache() = default;
  ~TicketCache() {
    OM_uint32 ignored = 0;
    gss_release_cred(&ignored, &credential_);
    if (cache_ != nullptr) krb5_cc_destroy(context_, cache_);
    krb5_free_principal(context_, client_);
    krb5_free_context(context_);
  }
  TicketCache(const TicketCache&) = delete;
  TicketCache& operator=(const TicketCache&) = delete;

  absl::Status LogIn(const std::string& principal, const std::string& keytab) {
    RETURN_IF_ERROR(Check(krb5_init_context(&context_)));
    RETURN_IF_ERROR(Check(krb5_parse_name(context_, principal.c_str(), &client_)));
    RETURN_IF_ERROR(Check(krb5_cc_new_unique(context_, "MEMORY", nullptr, &cache_)));

    // The library parses a keytab only from a path.
    const Fd file(memfd_create("keytab", MFD_CLOEXEC));
    if (write(file.get(), keytab.data(), keytab.size()) != std::ssize(keytab)) {
      return Error(Code::kUnavailable, "{}", Message(ErrnoError("hold the keytab in memory")));
    }
    const std::string path = fmt::format("FILE:/proc/self/fd/{}", file.get());
    krb5_keytab keys = nullptr;
    RETURN_IF_ERROR(Check(krb5_kt_resolve(context_, path.c_str(), &keys)));
    const absl::Cleanup close_keys = [&] { krb5_kt_close(context_, keys); };

    krb5_get_init_creds_opt* options = nullptr;
    RETURN_IF_ERROR(Check(krb5_get_init_creds_opt_alloc(context_, &options)));
    const absl::Cleanup free_options = [&] { krb5_get_init_creds_opt_free(context_, options); };
    RETURN_IF_ERROR(Check(krb5_get_init_creds_opt_set_out_ccache(context_, options, cache_)));
    krb5_creds granted{};
    const absl::Status login =
        Check(krb5_get_init_creds_keytab(context_, &granted, client_, keys, 0, nullptr, options));
    if (absl::IsUnauthenticated(login)) return WithReason(login, Reason::kWrongSecret);
    RETURN_IF_ERROR(login);
    krb5_free_cred_contents(context_, &granted);
    return AcquireCredential();
  }

  // Gets the ticket for HTTP/`host`, and returns its expiry time.
  absl::StatusOr<absl::Time> AddTicket(const std::string& host) {
    krb5_creds wanted{.client = client_};
    RETURN_IF_ERROR(Check(
        krb5_sname_to_principal(context_, host.c_str(), "HTTP", KRB5_NT_SRV_HST, &wanted.server)));
    const absl::Cleanup free_name = [&] { krb5_free_principal(context_, wanted.server); };
    krb5_creds* ticket = nullptr;
    RETURN_IF_ERROR(Check(krb5_get_credentials(context_, 0, cache_, &wanted, &ticket)));
    const absl::Cleanup free_ticket = [&] { krb5_free_creds(context_, ticket); };
    krb5_timestamp now = 0;  // By the KDC's clock.
    RETURN_IF_ERROR(Check(krb5_timeofday(context_, &now)));
    const auto left = static_cast<std::int32_t>(static_cast<std::uint32_t>(ticket->times.endtime) -
                                                static_cast<std::uint32_t>(now));
    return absl::Now() + absl::Seconds(left - 1);
  }

  absl::StatusOr<std::string> Negotiate(const std::string& host) const {
    OM_uint32 minor = 0;
    gss_name_t server = GSS_C_NO_NAME;
    gss_ctx_id_t exchange = GSS_C_NO_CONTEXT;
    gss_buffer_desc token{};
    const absl::Cleanup release = [&] {
      gss_release_buffer(&minor, &token);
      gss_delete_sec_context(&minor, &exchange, GSS_C_NO_BUFFER);
      gss_release_name(&minor, &server);
    };
    std::string service = "HTTP@" + host;
    gss_buffer_desc name = {service.size(), service.data()};
    OM_uint32 major = gss_import_name(&minor, &name, GSS_C_NT_HOSTBASED_SERVICE, &server);
    if (major != GSS_S_COMPLETE) return GssError(major, minor);
    major = gss_init_sec_context(&minor, credential_, &exchange, server, Spnego(), 0, 0,
                                 GSS_C_NO_CHANNEL_BINDINGS, GSS_C_NO_BUFFER, nullptr, &token,
                                 nullptr, nullptr);
    if (major != GSS_S_COMPLETE && major != GSS_S_CONTINUE_NEEDED) return GssError(major, minor);
    return absl::Base64Escape({static_cast<const char*>(token.value), token.length});
  }

 private:
  absl::Status AcquireCredential() {
    const std::string name = fmt::format("MEMORY:{}", krb5_cc_get_name(context_, cache_));
    // The empty keytab stops the library from falling back to the host's keytab.
    std::array<gss_key_value_element_desc, 2> elements = {
        {{"ccache", name.c_str()}, {"client_keytab", "MEMORY:none"}}};
    const gss_key_value_set_desc store = {elements.size(), elements.data()};
    gss_OID_set_desc mechanisms = {1, Spnego()};
    OM_uint32 minor = 0;
    const OM_uint32 major =
        gss_acquire_cred_from(&minor, GSS_C_NO_NAME, GSS_C_INDEFINITE, &mechanisms, GSS_C_INITIATE,
                              &store, &credential_, nullptr, nullptr);
    return major == GSS_S_COMPLETE ? absl::OkStatus() : GssError(major, minor);
  }

  absl::Status Check(krb5_error_code code) const {
    if (code == 0) return absl::OkStatus();
    const char* text = krb5_get_error_message(context_, code);
    const std::string cause = Printable(text);
    krb5_free_error_message(context_, text);
    // A positive code is an errno.
    const bool transient = code > 0 || code == KRB5_KDC_UNREACH ||
                           code == KRB5_REALM_CANT_RESOLVE || code == KRB5KDC_ERR_SVC_UNAVAILABLE;
    return Error(transient ? Code::kUnavailable : Code::kUnauthenticated, "{}", cause);
  }

  krb5_context context_ = nullptr;
  krb5_principal client_ = nullptr;
  krb5_ccache cache_ = nullptr;
  gss_cred_id_t credential_ = GSS_C_NO_CREDENTIAL;
};

struct Ticket {
  std::shared_ptr<const TicketCache> cache;
  absl::Time end = absl::InfinitePast();
};

}  // namespace

class KerberosLogin::TicketStore {
 public:
  TicketStore(std::string principal, std::string keytab, std::set<std::string> hosts)
      : principal_(std::move(principal)), keytab_(std::move(keytab)), hosts_(std::move(hosts)) {}

  void RenewUntilClosed() {
    absl::Duration pause = absl::ZeroDuration();
    while (WaitToRenew(pause)) pause = StoreTickets(FetchTickets());
  }

  // Returns false if the renewal thread is waiting for the KDC, which cannot be interrupted.
  bool Close() {
    const MutexLock lock(mutex_);
    closed_ = true;
    changed_.NotifyAll();
    return !fetching_;
  }

  absl::StatusOr<Ticket> TicketFor(const std::string& host, const std::stop_token& stop) {
    const std::stop_callback wake(stop, [this] {
      const MutexLock lock(mutex_);
      changed_.NotifyAll();
    });
    const absl::Time deadline = Clock::Real().Now() + kFirstLoginTimeout;
    const MutexLock lock(mutex_);
    while (slots_.empty()) {
      if (stop.stop_requested()) return Error(Code::kCancelled, "it was cancelled");
      if (!changed_.WaitFor(mutex_, deadline - Clock::Real().Now())) {
        return Error(Code::kUnavailable, "the KDC of {} does not answer", Quote(principal_));
      }
    }
    const Slot& slot = slots_.at(host);
    if (absl::Now() < slot.ticket.end) return slot.ticket;
    RETURN_IF_ERROR(slot.last_status);
    return Error(Code::kUnavailable, "the Kerberos ticket of {} has expired", Quote(principal_));
  }

 private:
  struct Slot {
    Ticket ticket;
    absl::Status last_status;  // The result of the last renewal.
  };
  using TicketResults = std::map<std::string, absl::StatusOr<Ticket>>;

  bool WaitToRenew(absl::Duration pause) {
    const absl::Time end = Clock::Real().Now() + pause;
    const MutexLock lock(mutex_);
    while (!closed_ && Clock::Real().Now() < end) {
      changed_.WaitFor(mutex_, end - Clock::Real().Now());
    }
    fetching_ = !closed_;
    return fetching_;
  }

  // Also gets a ticket for the standby NameNode. Otherwise a failover during a KDC outage would
  // stop all reads.
  TicketResults FetchTickets() const {
    const auto cache = std::make_shared<TicketCache>();
    const absl::Status login =
        Annotate(cache->LogIn(principal_, keytab_), "cannot log in as {}", Quote(principal_));
    const auto fetch = [&](const std::string& host) -> absl::StatusOr<Ticket> {
      RETURN_IF_ERROR(login);
      const absl::StatusOr<absl::Time> end = cache->AddTicket(host);
      RETURN_IF_ERROR(Annotate(end.status(), "cannot get a Kerberos ticket for HTTP/{}", host));
      return Ticket{cache, *end};
    };
    TicketResults results;
    for (const std::string& host : hosts_) results.emplace(host, fetch(host));
    return results;
  }

  // Returns the delay until the next renewal.
  absl::Duration StoreTickets(const TicketResults& results) {
    const MutexLock lock(mutex_);
    const absl::Duration retry = backoff_.Next();
    absl::Duration pause = absl::InfiniteDuration();
    bool kdc_unavailable = false;
    for (const auto& [host, result] : results) {
      Slot& slot = slots_[host];
      if (result.ok()) {
        slot.ticket = *result;
        pause = std::min(pause, std::max((result->end - absl::Now()) / 2, absl::Seconds(1)));
      } else if (absl::IsUnavailable(result.status())) {
        kdc_unavailable = true;
        pause = std::min(pause, retry);
      } else {
        pause = std::min(pause, kRetryDelayAfterRejection);
      }
      if (!result.ok() && slot.last_status.ok() && slot.ticket.cache) {
        LogWarning(
            "the Kerberos ticket for {} expires in {}, and was not renewed: {}", host,
            absl::FormatDuration(absl::Trunc(slot.ticket.end - absl::Now(), absl::Seconds(1))),
            Message(result.status()));
      }
      slot.last_status = result.status();
    }
    if (!kdc_unavailable) backoff_.Reset();
    fetching_ = false;
    changed_.NotifyAll();
    return pause;
  }

  const std::string principal_;
  const std::string keytab_;
  const std::set<std::string> hosts_;

  Mutex mutex_;
  FiberCondVar changed_;
  // Empty until the first login attempt ends.
  std::map<std::string, Slot> slots_ ABSL_GUARDED_BY(mutex_);
  Backoff backoff_ ABSL_GUARDED_BY(mutex_){absl::Milliseconds(250), absl::Seconds(10)};
  bool fetching_ ABSL_GUARDED_BY(mutex_) = false;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

KerberosLogin::KerberosLogin(std::string principal, std::string keytab, std::set<std::string> hosts)
    : tickets_(std::make_shared<TicketStore>(std::move(principal), std::move(keytab),
                                             std::move(hosts))) {}

KerberosLogin::~KerberosLogin() {
  if (renewer_ended_.valid() && tickets_->Close()) renewer_ended_.wait();
}

absl::StatusOr<std::string> KerberosLogin::Negotiate(const std::string& host,
                                                     const std::stop_token& stop) {
  std::call_once(started_, [this] {
    const auto ended = std::make_shared<std::promise<void>>();
    renewer_ended_ = ended->get_future();
    SpawnDetached([ended, tickets = tickets_]() mutable {
      std::exchange(tickets, nullptr)->RenewUntilClosed();
      ended->set_value();
    });
  });
  ASSIGN_OR_RETURN(const Ticket ticket, tickets_->TicketFor(host, stop));
  return ticket.cache->Negotiate(host);
}

}  // namespace warmset::origin
