// ssh refuses a configuration file that belongs to neither root nor its user. In an ordinary user's
// namespace, root's files seem to belong to nobody, so the stage gets copies of its own.
#pragma once

#include <map>
#include <string>

namespace guard {

// The contents of root's files among ssh's configuration, by real path. Call it outside the namespace.
std::map<std::string, std::string> SshConfigsOfRoot();

}  // namespace guard
