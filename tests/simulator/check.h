// A tiny test harness. Each *_test.cc includes it once and becomes an executable:
//
//   TEST(SumsWrap) { CHECK_EQ(Add(kMax, 1), kMin); }
#ifndef TESTS_SIMULATOR_CHECK_H_
#define TESTS_SIMULATOR_CHECK_H_

#include <exception>
#include <iostream>
#include <string>
#include <vector>

#include "visa/native/error.h"

namespace npu::testing {

struct Test {
  const char* name;
  void (*body)();
};

inline std::vector<Test>& Tests() {
  static std::vector<Test> tests;
  return tests;
}

// Not a std::exception, so that the code under test cannot swallow it.
struct Failure {
  std::string message;
};

template <typename... Parts>
[[noreturn]] void FailAt(const char* file, int line, const Parts&... parts) {
  throw Failure{Concat(file, ":", line, ": ", parts...)};
}

template <typename Actual, typename Expected>
void CheckEqual(const Actual& actual, const Expected& expected, const char* text, const char* file,
                int line) {
  if (!(actual == expected)) FailAt(file, line, text, " is ", actual, ", not ", expected);
}

template <typename Body>
void CheckThrows(Body body, const std::string& expected, const char* file, int line) {
  try {
    body();
  } catch (const Error& error) {
    if (std::string(error.what()).find(expected) != std::string::npos) return;
    FailAt(file, line, "the error \"", error.what(), "\" lacks \"", expected, "\"");
  }
  FailAt(file, line, "no error was thrown");
}

inline bool Passes(const Test& test) {
  try {
    test.body();
    return true;
  } catch (const Failure& failure) {
    std::cerr << test.name << " failed at " << failure.message << "\n";
  } catch (const std::exception& error) {
    std::cerr << test.name << " threw: " << error.what() << "\n";
  }
  return false;
}

}  // namespace npu::testing

#define TEST(name)                                                    \
  static void Test##name();                                           \
  [[maybe_unused]] static const bool registered_##name =              \
      (::npu::testing::Tests().push_back({#name, Test##name}), true); \
  static void Test##name()

#define CHECK(condition) \
  ((condition) ? void() : ::npu::testing::FailAt(__FILE__, __LINE__, #condition " is false"))

#define CHECK_EQ(actual, expected) \
  ::npu::testing::CheckEqual((actual), (expected), #actual, __FILE__, __LINE__)

// The statement must throw an npu::Error whose message contains `text`.
#define CHECK_THROWS(statement, text) \
  ::npu::testing::CheckThrows([&] { statement; }, (text), __FILE__, __LINE__)

int main() {
  const auto& tests = npu::testing::Tests();
  size_t passed = 0;
  for (const auto& test : tests) passed += npu::testing::Passes(test);
  std::cout << passed << " of " << tests.size() << " tests passed\n";
  return !tests.empty() && passed == tests.size() ? 0 : 1;
}

#endif  // TESTS_SIMULATOR_CHECK_H_
