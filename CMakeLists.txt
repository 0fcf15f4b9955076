cmake_minimum_required(VERSION 3.20)
project(libnpu LANGUAGES CXX)

option(NPU_WERROR "Treat compiler warnings as errors" OFF)
option(NPU_TESTS "Build the simulator's C++ tests, for ctest" OFF)
option(NPU_FUZZER "Build the fuzzers of binaries and of the socket, which need Clang" OFF)
set(NPU_SANITIZE "" CACHE STRING "Build only the simulator and its tests, with these sanitizers")
set(NPU_PJRT_INCLUDE_DIR "" CACHE PATH "The folder of pjrt_c_api.h, if not xla-cpu-pjrt's")

if(NPU_FUZZER)
  set(NPU_SANITIZE address,undefined)
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Results must not depend on the host: no contraction, and no -march. SIMD is chosen at run time.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-trapping-math -Wall -Wextra)
if(NPU_WERROR)
  add_compile_options(-Werror)
endif()
if(NPU_SANITIZE)
  # Checked loops do not vectorise, so more optimisation would only slow the build.
  add_compile_options(-O1 -g1 -fsanitize=${NPU_SANITIZE} -fno-sanitize-recover=all)
  add_compile_definitions(NPU_SANITIZED)
  add_link_options(-fsanitize=${NPU_SANITIZE})
else()
  add_compile_options(-O3)
endif()

find_package(Threads REQUIRED)

file(GLOB_RECURSE simulator_sources CONFIGURE_DEPENDS visa/native/*.cc driver/*.cc simulator/*.cc)

add_library(simulator STATIC ${simulator_sources})
target_include_directories(simulator PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(simulator PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# Sets `variable` to a folder inside an installed Python package.
function(find_in_package variable package folder)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import ${package} as p; print(next(iter(p.__path__)))"
    OUTPUT_VARIABLE root OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} "${root}/${folder}" PARENT_SCOPE)
endfunction()

if(NOT NPU_SANITIZE)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_in_package(pybind11_include_dir pybind11 include)
  if(NOT NPU_PJRT_INCLUDE_DIR)
    find_in_package(NPU_PJRT_INCLUDE_DIR xla_plugins xla_cpu_pjrt/include)
  endif()

  # One library is both the PJRT plugin and the Python module.
  file(GLOB_RECURSE plugin_sources CONFIGURE_DEPENDS plugin/*.cc)
  Python_add_library(_native MODULE WITH_SOABI ${plugin_sources})
  target_include_directories(_native SYSTEM PRIVATE
                             "${pybind11_include_dir}" "${NPU_PJRT_INCLUDE_DIR}")
  target_link_libraries(_native PRIVATE simulator)
  install(TARGETS _native LIBRARY DESTINATION libnpu)
  install(FILES driver/npu_driver.h DESTINATION libnpu/include)
endif()

if(NPU_TESTS)
  enable_testing()
  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/simulator/*_test.cc)
  foreach(source IN LISTS test_sources)
    cmake_path(GET source STEM name)
    add_executable(${name} "${source}")
    target_link_libraries(${name} PRIVATE simulator)
    add_test(NAME ${name} COMMAND ${name})
  endforeach()
endif()

if(NPU_FUZZER)
  # Only the simulator's coverage guides the search. The checks that are left out would take most
  # of the time to compile, and AddressSanitizer still sees any access outside a memory.
  target_compile_options(simulator PRIVATE -fsanitize=fuzzer-no-link)
  target_compile_options(simulator PUBLIC -fno-sanitize=null,object-size,vptr,function,alignment
                         -fno-sanitize-address-use-after-scope)
  file(GLOB kernel_sources simulator/engines/kernels/*.cc)
  set_property(SOURCE ${kernel_sources} PROPERTY COMPILE_OPTIONS -fno-sanitize=pointer-overflow
               -fno-sanitize-coverage=trace-cmp -fsanitize-address-outline-instrumentation)
  file(GLOB fuzzer_sources CONFIGURE_DEPENDS tests/simulator/fuzz/*.cc)
  add_executable(fuzzer ${fuzzer_sources})
  target_link_libraries(fuzzer PRIVATE simulator -fsanitize=fuzzer)
  add_executable(socket_fuzzer tests/driver/fuzz_socket.cc)
  target_link_libraries(socket_fuzzer PRIVATE simulator -fsanitize=fuzzer)
endif()
