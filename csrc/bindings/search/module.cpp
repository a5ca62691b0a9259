// pydet.proposals._search: selective search on NumPy arrays, with the GIL released.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "cpu/search/search.h"

namespace {

namespace py = pybind11;
using namespace pydet::search;
using Pixels = py::array_t<uint8_t, py::array::c_style>;

Image as_image(const Pixels& rgb) {
  if (rgb.ndim() != 3 || rgb.shape(2) != 3) throw py::value_error("rgb must have shape [H, W, 3]");
  return {rgb.data(), rgb.shape(1), rgb.shape(0)};
}

template <class Work>
auto without_gil(Work work) {
  const py::gil_scoped_release release;
  return work();
}

py::array segments(const Pixels& rgb, const std::string& colour_space, int scale) {
  const Image image = as_image(rgb);
  const auto labels = without_gil([&] { return initial_segments(image, colour_space, scale); });
  return py::array(py::dtype::of<int32_t>(), {rgb.shape(0), rgb.shape(1)}, labels.data());
}

py::array boxes(const Pixels& rgb, std::vector<std::string> colour_spaces, std::vector<int> scales,
                std::vector<std::string> similarities, uint64_t seed, int threads) {
  const Image image = as_image(rgb);
  const Strategies strategies{std::move(colour_spaces), std::move(scales), std::move(similarities)};
  const auto found = without_gil([&] { return selective_search(image, strategies, seed, threads); });
  return py::array(py::dtype::of<int32_t>(), {py::ssize_t(found.size()), py::ssize_t(4)}, found.data());
}

}  // namespace

PYBIND11_MODULE(_search, module) {
  module.def("segments", &segments, "Each pixel's initial segment, as int32 [H, W].");
  module.def("boxes", &boxes, "The regions of all strategies, best first, as int32 [N, 4].");
}
