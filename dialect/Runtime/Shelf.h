// Objects that calls borrow, one each.

#ifndef TIR_RUNTIME_SHELF_H
#define TIR_RUNTIME_SHELF_H

#include <atomic>
#include <memory>

namespace tirbridge {

/// It has no lock, so a fork at any moment leaves the child a usable one.
template <typename Item>
class Shelf {
public:
  ~Shelf() { clear(); }

  /// Null if it is empty.
  std::unique_ptr<Item> take() {
    for (std::atomic<Item *> &place : places)
      if (Item *item = place.load() ? place.exchange(nullptr) : nullptr)
        return std::unique_ptr<Item>(item);
    return nullptr;
  }

  /// A full shelf destroys it.
  void put(std::unique_ptr<Item> item) {
    for (std::atomic<Item *> &place : places)
      if (Item *none = nullptr; place.compare_exchange_strong(none, item.get()))
        return static_cast<void>(item.release());
  }

  void clear() {
    for (std::atomic<Item *> &place : places)
      delete place.exchange(nullptr);
  }

private:
  std::atomic<Item *> places[256] = {};
};

} // namespace tirbridge

#endif // TIR_RUNTIME_SHELF_H
