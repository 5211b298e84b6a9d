#pragma once

namespace warmset::csi {

// A server, which stops when this is destroyed.
class Port {
 public:
  virtual ~Port() = default;
};

}  // namespace warmset::csi
