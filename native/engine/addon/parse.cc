#include "addon/parse.h"

#include <algorithm>
#include <cfloat>
#include <functional>

namespace tritium {
namespace {

// With these limits no product of two sizes overflows.
constexpr size_t kMaxSize = 16'000'000;
constexpr size_t kMaxLayers = 4096;

// Parses an optional list that has one item for each layer.
template <typename Item, typename Convert>
std::vector<Item> parseByLayer(const Argument& given, size_t layers, Item byDefault, Convert convert) {
  if (given.isAbsent()) return std::vector<Item>(layers, byDefault);
  const std::vector<Item> items = given.list(convert);
  if (items.size() != layers) given.refuse("as long as layers");
  return items;
}

Architecture parseArchitecture(const Argument& given) {
  const size_t layers = given["layers"].integer(1, kMaxLayers);
  const auto size = [&](const char* key) { return given[key].integer(1, kMaxSize); };
  const Architecture architecture{
      .layers = layers,
      .hidden = size("hidden"),
      .intermediate = size("intermediate"),
      .vocab = size("vocab"),
      .heads = size("heads"),
      .kvHeads = size("kvHeads"),
      .headDim = given["headDim"].integer(2, kMaxSize / size("heads")),
      .rmsEpsilon = given["rmsEpsilon"].float32(FLT_TRUE_MIN, FLT_MAX),
      .ropeFrequencies = given["ropeFrequencies"].list([](const Argument& item) { return item.finite(); }),
      .tiedHead = given["tiedHead"].boolean(),
      .qkvBias = given["qkvBias"].boolean(),
      .qkNorm = given["qkNorm"].boolean(),
      .slidingWindows = parseByLayer(given["slidingWindows"], layers, size_t{0},
                                     [](const Argument& item) { return item.integer(0, kMaxSize); }),
      .usesRope =
          parseByLayer(given["usesRope"], layers, true, [](const Argument& item) { return item.boolean(); }),
  };
  if (architecture.heads % architecture.kvHeads != 0) given["kvHeads"].refuse("a divisor of heads");
  if (architecture.headDim % 2 != 0) given["headDim"].refuse("even");
  if (architecture.ropeFrequencies.size() != architecture.headDim / 2) {
    given["ropeFrequencies"].refuse("half as long as headDim");
  }
  return architecture;
}

int8_t parseInt8(const Argument& given) {
  const double value = given.finite();
  if (value != std::trunc(value) || value < INT8_MIN || value > INT8_MAX)
    given.refuse("a whole number from -128 to 127");
  return static_cast<int8_t>(value);
}

// `values` is how many of them a block of `bytes` has. Without fields they are all 1.
StockPart parseStockPart(const Argument& given, size_t values, size_t bytes, int base) {
  if (given.isAbsent()) return {{}, values, 1};
  const auto optional = [](const Argument& bit, size_t max) {
    return bit.isAbsent() ? 0 : bit.integer(0, max);
  };
  const auto parseField = [&](const Argument& item) {
    const size_t bits = item["bits"].integer(1, 8);
    const std::vector<size_t> only =
        item["only"].isAbsent()
            ? std::vector<size_t>{0, values}
            : item["only"].list([&](const Argument& bound) { return bound.integer(0, values); });
    if (only.size() != 2 || only[0] + only[1] > values)
      item["only"].refuse("a start and a count within a block");
    const StockField field{item["at"].integer(0, bytes),
                           bits,
                           item["stride"].integer(1, bytes),
                           optional(item["from"], 8 - bits),
                           optional(item["to"], 8 - bits),
                           only[0],
                           only[1]};
    for (size_t index = 0; index < field.count; ++index) {
      if (field.byteOf(index) >= bytes || field.shiftOf(index) + bits > 8) item.refuse("within a block");
    }
    return field;
  };
  return {given.list(parseField), values, static_cast<uint8_t>(base)};
}

StockLayout parseStockLayout(const Argument& given, const BlockGrid& grid) {
  constexpr size_t kMaxBlock = 1024;
  if (grid.blockSize > kMaxBlock) given.refuse("absent for blocks of over " + std::to_string(kMaxBlock));
  const size_t bytes = given["bytes"].integer(2, kMaxBlock), groups = grid.groupsPerBlock();
  const auto isSet = [&](const char* key) { return !given[key].isAbsent() && given[key].boolean(); };
  const int bias = given["multiplierBias"].isAbsent() ? 0 : parseInt8(given["multiplierBias"]);
  const size_t pairedBy = given["pairedBy"].isAbsent() ? 0 : given["pairedBy"].integer(2, kMaxSize);
  if (pairedBy % 2 != 0) given["pairedBy"].refuse("even");
  return {
      .blockBytes = bytes,
      .scaleAt = given["scale"].integer(0, bytes - 2),
      .offsetAt = grid.hasOffsets() ? given["offset"].integer(0, bytes - 2) : 0,
      .addsOffset = isSet("addsOffset"),
      .codes =
          parseStockPart(given["codes"], grid.blockSize, bytes, isSet("storesLevels") ? -grid.levels[0] : 0),
      .multipliers = parseStockPart(given["multipliers"], groups, bytes, -bias),
      .offsetMultipliers = parseStockPart(given["offsetMultipliers"], groups, bytes, 0),
      .pairedBy = pairedBy,
  };
}

TensorSource parseTensor(const Argument& tensor) {
  const auto encoding = static_cast<Encoding>(
      tensor["encoding"].choice({"f32", "f16", "bf16", "salt-rows", "ladder", "ladder-start", "blocks"}));
  TensorSource source{parsePosition(tensor), encoding};
  if (encoding == Encoding::kSaltRows) source.planes = tensor["planes"].integer(1, kMaxPlanes);
  if (encoding == Encoding::kLadder) source.bytes = tensor["bytes"].integer();
  if (encoding == Encoding::kBlocks) {
    source.grid = parseGrid(tensor["grid"]);
    source.hasRemainders = !tensor["hasRemainders"].isAbsent() && tensor["hasRemainders"].boolean();
    if (!tensor["stock"].isAbsent()) source.stock = parseStockLayout(tensor["stock"], source.grid);
  }
  return source;
}

Widening parseWidening(const Argument& given, size_t storedWidth) {
  const Widening widening{
      given["sourceIndices"].list(
          [&](const Argument& item) { return static_cast<uint32_t>(item.integer(0, storedWidth - 1)); }),
      given["shares"].list([](const Argument& item) { return item.float32(0, 1); }),
  };
  const size_t width = widening.sourceIndices.size();
  if (width < storedWidth || width > kMaxSize) {
    given["sourceIndices"].refuse("from " + std::to_string(storedWidth) + " to " + std::to_string(kMaxSize) +
                                  " long");
  }
  if (widening.shares.size() != width) given["shares"].refuse("as long as sourceIndices");
  return widening;
}

QuantiserSettings parseQuantiser(const Argument& quantiser) {
  using Kind = QuantiserSettings::Kind;
  const auto kind = static_cast<Kind>(quantiser["kind"].choice({"absmean", "ladder", "blocks"}));
  if (kind == Kind::kAbsmean) return {kind, quantiser["planes"].integer(1, kMaxPlanes)};
  return {kind, 0, parseRate(quantiser["gainRate"]),
          kind == Kind::kLadder || quantiser["trainsCodes"].boolean()};
}

TeacherSettings parseTeacher(const Argument& teacher) {
  using Kind = TeacherSettings::Kind;
  TeacherSettings settings{static_cast<Kind>(teacher["kind"].choice({"dense", "sparse", "live"})), 0, {}};
  if (settings.kind == Kind::kSparse) settings.entries = parseEntries(teacher["entries"]);
  if (settings.kind == Kind::kLive) settings.model = parseModel(teacher["model"]);
  return settings;
}

}  // namespace

FilePosition parsePosition(const Argument& position) {
  return {position["path"].text(), position["offset"].integer()};
}

BlockGrid parseGrid(const Argument& given) {
  const std::vector<int8_t> multipliers = given["multipliers"].list(parseInt8);
  if (multipliers.size() != 2 || multipliers[0] > 1 || multipliers[1] < 1) {
    given["multipliers"].refuse("a lowest and a highest value that include 1");
  }
  const BlockGrid grid{
      .levels = given["levels"].list(parseInt8),
      .blockSize = given["blockSize"].integer(1, kMaxSize),
      .groupSize = given["groupSize"].integer(),
      .minMultiplier = multipliers[0],
      .maxMultiplier = multipliers[1],
      .maxOffsetMultiplier = static_cast<int>(given["maxOffsetMultiplier"].integer(0, UINT8_MAX))};
  if (grid.levels.size() < 2 ||
      std::ranges::adjacent_find(grid.levels, std::greater_equal()) != grid.levels.end()) {
    given["levels"].refuse("at least two ascending values");
  }
  if (grid.groupSize != 16 && grid.groupSize != 32 && grid.groupSize != 64)
    given["groupSize"].refuse("16, 32 or 64");
  if (grid.blockSize % grid.groupSize != 0) given["blockSize"].refuse("a multiple of groupSize");
  return grid;
}

ModelSource parseModel(const Argument& model) {
  ModelSource source{parseArchitecture(model["architecture"]), {}, {}};
  const Argument tensors = model["tensors"];
  for (const std::string& name : tensors.keys()) source.tensors.emplace(name, parseTensor(tensors[name]));
  if (!model["widening"].isAbsent()) {
    source.widening = parseWidening(model["widening"], source.stored.intermediate);
  }
  return source;
}

AdamSettings parseAdam(const Argument& adam) {
  constexpr float kBelowOne = 1 - FLT_EPSILON / 2;
  return {.beta1 = adam["beta1"].float32(0, kBelowOne),
          .beta2 = adam["beta2"].float32(0, kBelowOne),
          .eps = adam["eps"].float32(FLT_TRUE_MIN, FLT_MAX),
          .weightDecay = adam["weightDecay"].float32(0, FLT_MAX)};
}

TrainingSettings parseSettings(const Argument& settings) {
  settings["statePolicy"].choice({"resident", "host-offload"});  // It matters only on a GPU.
  const Argument clipNorm = settings["clipNorm"];
  return {.quantiser = parseQuantiser(settings["quantiser"]),
          .teacher = parseTeacher(settings["teacher"]),
          .windowsPerStep = settings["windowsPerStep"].integer(1, kMaxSize),
          .clipNorm = clipNorm.isNull() ? std::optional<float>() : clipNorm.float32(FLT_TRUE_MIN, FLT_MAX),
          .seqLen = settings["seqLen"].integer(1, kMaxSize),
          .adam = parseAdam(settings["adam"]),
          .compute = static_cast<Compute>(settings["compute"].choice({"exact", "fast"})),
          .recomputeActivations = settings["recomputeActivations"].boolean()};
}

std::vector<uint32_t> parseTokens(const Argument& tokens) {
  return tokens.list(
      [](const Argument& token) { return static_cast<uint32_t>(token.integer(0, UINT32_MAX)); });
}

Batch parseBatch(const Argument& batch) { return {parseTokens(batch["tokens"]), batch["length"].integer()}; }

std::vector<double> parseDraws(const Argument& draws) {
  return draws.list([](const Argument& given) {
    const double draw = given.finite();
    if (draw < 0 || draw >= 1) given.refuse("at least 0 and below 1");
    return draw;
  });
}

size_t parseEntries(const Argument& entries) { return entries.integer(1, kMaxSize); }

float parseRate(const Argument& lr) { return lr.float32(0, FLT_MAX); }

std::vector<StateRange> parseRanges(const Argument& ranges) {
  return ranges.list([](const Argument& range) {
    return StateRange{parsePosition(range),
                      static_cast<StateArray>(range["array"].choice({"masters", "m", "v"})),
                      range["start"].integer(), range["count"].integer()};
  });
}

}  // namespace tritium
