#include "csi/node/link.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <thread>

#include "base/backoff.h"
#include "base/certificate.h"
#include "base/files.h"
#include "base/log.h"
#include "csi/common/driver.h"
#include "csi/common/rpc.h"
#include "csi/kube/objects.h"
#include "proto/cluster.grpc.pb.h"

namespace warmset::csi {
namespace {

namespace wire = cluster::v1;

constexpr absl::Duration kEnrollLimit = absl::Seconds(10);
constexpr absl::Duration kLongestDelay = absl::Seconds(3);

struct Identity {
  grpc::SslCredentialsOptions tls;
  absl::Duration lifetime;
};

std::unique_ptr<wire::Controller::Stub> Dial(const std::string& address,
                                             const grpc::SslCredentialsOptions& tls) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMilliseconds);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMilliseconds);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  return wire::Controller::NewStub(
      grpc::CreateCustomChannel("dns:///" + address, grpc::SslCredentials(tls), arguments));
}

absl::StatusOr<Identity> Enroll(const LinkOptions& options, kube::Api& api,
                                const std::stop_token& stop) {
  ASSIGN_OR_RETURN(kube::DataObject published,
                   kube::GetData(api, kube::DataObject::Kind::kConfigMap, options.name_space,
                                 options.authority));
  const std::string roots = published.data[kAuthorityCertificateKey];
  // With none, gRPC would trust the system's roots.
  if (roots.empty()) return Error(Code::kUnavailable, "it has not published its authority yet");

  ASSIGN_OR_RETURN(const KeyPair keys, MakeKeyPair());
  ASSIGN_OR_RETURN(const std::string token, ReadFile(options.token_path));
  wire::EnrollRequest request;
  request.set_token(token);
  request.set_public_key_pem(keys.public_key);

  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + kEnrollLimit));
  const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
  wire::EnrollReply reply;
  RETURN_IF_ERROR(FromGrpc(
      Dial(options.controller, {.pem_root_certs = roots})->Enroll(&context, request, &reply)));
  return Identity{{roots, keys.private_key, reply.certificate_pem()},
                  absl::Seconds(reply.lifetime_seconds())};
}

// OK when it is time to renew the certificate.
absl::Status Sync(const std::string& address, const Identity& identity, Agenda& agenda,
                  Backoff& backoff, const std::stop_token& stop) {
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + identity.lifetime * 2 / 3));
  const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
  const auto stub = Dial(address, identity.tls);
  const auto stream = stub->Sync(&context);
  {
    const std::jthread writer([&](const std::stop_token& ended) {
      for (std::uint64_t sent = 0; !ended.stop_requested();) {
        const auto update = agenda.NextUpdate(sent, absl::Milliseconds(500));
        if (!update) continue;
        if (!stream->Write(*update)) return;
        sent = update->sequence();
      }
    });
    for (wire::Orders orders; stream->Read(&orders); backoff.Reset()) agenda.Obey(orders);
  }
  const absl::Status status = FromGrpc(stream->Finish());
  return status.code() == Code::kDeadlineExceeded ? absl::OkStatus() : status;
}

}  // namespace

void RunLink(const LinkOptions& options, kube::Api& api, Agenda& agenda,
             const std::stop_token& stop) {
  Backoff backoff(absl::Milliseconds(100), kLongestDelay);
  absl::Status logged;
  do {
    const absl::StatusOr<Identity> identity = Enroll(options, api, stop);
    absl::Status status = identity.status();
    if (identity.ok()) {
      LogInfo("the controller issued a certificate for {}",
              absl::FormatDuration(identity->lifetime));
      status = Sync(options.controller, *identity, agenda, backoff, stop);
    }
    if (!status.ok() && !stop.stop_requested()) {
      agenda.LinkFailed(status);
      if (status != logged) LogWarning("no link to the controller: {}", Message(status));
    }
    logged = status;
  } while (Clock::Real().SleepFor(backoff.Next(), stop));
}

}  // namespace warmset::csi
