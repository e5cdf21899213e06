#include "options.h"

#include <stdexcept>

namespace guard {

// Every flag takes one value, and a command is given one argument per flag, so nothing needs quoting.
Options ParseOptions(const std::vector<std::string>& arguments) {
  if (arguments.size() % 2 != 0) throw std::invalid_argument("every flag takes one value");
  Options options;
  for (size_t index = 0; index < arguments.size(); index += 2) {
    const std::string& flag = arguments[index];
    const std::string& value = arguments[index + 1];
    if (flag == "--folder") {
      options.folder = value;
    } else if (flag == "--deadline-ms") {
      options.deadline_ms = std::stoll(value);
    } else if (flag == "--grace-ms") {
      options.grace_ms = std::stoll(value);
    } else if (flag == "--while-locked") {
      options.need_lock = value;
    } else if (flag == "--output") {
      options.outputs.push_back(value);
    } else if (flag == "--run") {
      options.run.push_back(value);
    } else if (flag == "--check") {
      options.check.push_back(value);
    } else if (flag == "--prefix") {
      options.prefix.push_back(value);
    } else if (flag == "--isolation") {
      options.isolation = value;
    } else if (flag == "--sandbox") {
      options.sandbox_file = value;
    } else if (flag == "--heartbeat-bound-ms") {
      options.heartbeat_bound_ms = std::stoll(value);
    } else if (flag == "--last-heartbeat-ms") {
      options.last_heartbeat_ms = std::stoll(value);
    } else if (flag == "--memory-bytes") {
      options.memory_bytes = std::stoll(value);
    } else if (flag == "--stall-ms") {
      options.stall_ms = std::stoll(value);
    } else if (flag == "--watch-stream") {
      options.watched_streams.push_back(value);
    } else if (flag == "--watch-path") {
      options.watched_paths.push_back(value);
    } else if (flag == "--job") {
      options.job = value;
    } else if (flag == "--allowance-ms") {
      options.allowance_ms = std::stoll(value);
    } else if (flag == "--fence") {
      options.fence = value;
    } else if (flag == "--reserve-ms") {
      options.reserve_ms = std::stoll(value);
    } else if (flag == "--stop-after-ms") {
      options.stop_after_ms = std::stoll(value);
    } else if (flag == "--warn-signal") {
      options.warn_signal = std::stoi(value);
    } else if (flag == "--until-exists") {
      options.stop_request = value;
    } else {
      throw std::invalid_argument("unknown flag " + flag);
    }
  }
  if (options.folder.empty() || options.run.empty()) {
    throw std::invalid_argument("--folder and --run are required");
  }
  return options;
}

}  // namespace guard
