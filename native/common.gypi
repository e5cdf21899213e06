{
  'variables': {
    # CI sets this. A user's newer compiler may know warnings that ours does not.
    'werror%': '<!(echo ${TRITIUM_WERROR:-0})',
  },
  'target_defaults': {
    'cflags': [
      '-Wall',
      '-Wextra',
      '-Wshadow',
      # As a system header, node-addon-api is spared our warnings.
      "-isystem<!(node -p \"require('path').resolve(require('node-addon-api').include_dir)\")",
    ],
    'cflags_cc!': ['-fno-exceptions', '-std=gnu++17'],
    'cflags_cc': ['-std=c++20', '-fexceptions'],
    'defines': ['NAPI_VERSION=8', 'NAPI_CPP_EXCEPTIONS'],
    'conditions': [['werror==1', {'cflags': ['-Werror']}]],
  },
}
