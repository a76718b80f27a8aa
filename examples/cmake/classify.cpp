// Reads a digit with the model that CMakeLists.txt has compiled.

#include "digits.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <string_view>

constexpr std::string_view drawing = "   ###  "
                                     "  ## ## "
                                     "  #   # "
                                     "  #   # "
                                     "  #   # "
                                     "  #   # "
                                     "  ## ## "
                                     "   ###  ";

int main() {
  std::array<float, drawing.size()> pixels{};
  std::array<float, 10> scores{};
  for (size_t i = 0; i < pixels.size(); ++i)
    pixels[i] = drawing[i] == '#' ? 1 : 0;
  kerf_tensor input{
      pixels.data(), sizeof pixels, KERF_FLOAT32, 4, {1, 1, 8, 8}};
  kerf_tensor output{scores.data(), sizeof scores, KERF_FLOAT32, 2, {1, 10}};

  kerf_error error;
  kerf_model *model = nullptr;
  kerf_context *context = nullptr;
  bool isDone =
      kerf_open_digits(KERF_ABI_VERSION, nullptr, &model, &error) == KERF_OK &&
      kerf_context_open(model, &context, &error) == KERF_OK &&
      kerf_run(context, &input, 1, &output, 1, &error) == KERF_OK;
  kerf_context_close(context);
  kerf_close(model);
  if (!isDone) {
    std::fprintf(stderr, "%s\n", error.message);
    return 1;
  }
  std::printf("This is a %td.\n",
              std::max_element(scores.begin(), scores.end()) - scores.begin());
}
