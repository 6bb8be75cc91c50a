extern "C" int checksum();

namespace shop {
template <typename T> struct Basket {
    __attribute__((noipa)) static void total(T) { checksum(); }
};
} // namespace shop

extern "C" void in_cpp() { shop::Basket<int>::total(1); }
