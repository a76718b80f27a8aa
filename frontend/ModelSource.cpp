#include "frontend/ModelSource.h"

#include "frontend/onnx/Source.h"
#include "frontend/torch/Source.h"
#include "support/Files.h"

namespace kerf {

/// What people mistake for a model, by its first bytes.
static constexpr std::pair<StringLiteral, StringLiteral> otherFormats[] = {
    {"version https://git-lfs",
     "a Git LFS pointer, not the model itself; fetch it with `git lfs pull`"},
    {"\x80\2",
     "a pickle, such as an old PyTorch checkpoint; export the module with "
     "torch.export.export, and save that with torch.export.save"},
    {"!<arch>", "a static library, for a program to link; wanted an ONNX model "
                "or a .pt2 file"},
    {"\177ELF", "a compiled library; wanted an ONNX model or a .pt2 file"}};

Expected<std::unique_ptr<ModelSource>> ModelSource::open(StringRef path) {
  if (path.starts_with(onnx::operatorPrefix))
    return sourceOf(onnx::Model::ofOneOperator(path));
  KERF_TRY(auto file, mapFile(path));
  return parse(std::move(file), path);
}

Expected<std::unique_ptr<ModelSource>>
ModelSource::parse(std::unique_ptr<llvm::MemoryBuffer> file, StringRef path) {
  StringRef bytes = file->getBuffer();
  if (bytes.empty())
    return makeError(
        "{}: the file is empty; wanted an ONNX model or a .pt2 file", path);
  for (auto [start, description] : otherFormats)
    if (bytes.starts_with(start))
      return makeError("{}: this is {}", path, StringRef(description));
  if (bytes.starts_with("PK\3\4"))
    return torch::sourceOf(std::move(file), path);
  // ONNX alone has no signature.
  return sourceOf(onnx::Model::parse(std::move(file), path));
}

} // namespace kerf
