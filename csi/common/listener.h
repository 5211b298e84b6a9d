#pragma once

namespace warmset::csi {

// A server, which stops when this is destroyed.
class Listener {
 public:
  virtual ~Listener() = default;
};

}  // namespace warmset::csi
