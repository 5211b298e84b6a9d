#pragma once

namespace warmset::csi {

// A running server. Destroying this object stops the server.
class Listener {
 public:
  virtual ~Listener() = default;
};

}  // namespace warmset::csi
