# The settings of a library for LD_PRELOAD.
{
  'type': 'loadable_module',
  # node-gyp names every module .node, and only a later condition overrides that.
  'target_conditions': [['1==1', {'product_extension': 'so'}]],
  # It must not load the system's libstdc++ ahead of the one that a program brings.
  'cflags_cc!': ['-fexceptions'],
  'cflags': ['-fno-exceptions'],
  'ldflags': ['-Wl,--as-needed'],
  'libraries': ['-ldl'],
}
