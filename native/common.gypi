{
  'variables': {
    # CI sets this. A user's newer compiler may know warnings that ours does not.
    'werror%': '<!(echo ${TRITIUM_WERROR:-0})',
    # Some distributions have the static C++ library in a package of its own.
    'has_static_library%': '<!(test -f "$(${CXX:-g++} -print-file-name=libstdc++.a)" && echo 1 || echo 0)',
  },
  'target_defaults': {
    'cflags': [
      '-Wall',
      '-Wextra',
      '-Wshadow',
      # As a system header, node-addon-api is spared our warnings.
      # The path is relative to build/, where make runs, since gyp would split one that has a space.
      "-isystem<!(node -p \"require('path').relative('build', require('path').dirname(require.resolve('node-addon-api')))\")",
    ],
    'cflags_cc!': ['-fno-exceptions', '-std=gnu++17'],
    'cflags_cc': ['-std=c++20', '-fexceptions'],
    'defines': ['NAPI_VERSION=8', 'NAPI_CPP_EXCEPTIONS'],
    'conditions': [['werror==1', {'cflags': ['-Werror']}]],
    'target_conditions': [
      # Loading the shared library takes a millisecond, and a launch starts these programs three times.
      ['_type=="executable" and <(has_static_library)==1', {'ldflags': ['-static-libstdc++', '-static-libgcc']}],
    ],
  },
}
