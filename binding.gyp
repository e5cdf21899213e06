{
  'includes': ['native/common.gypi', 'native/engine/engine.gyp'],
  'targets': [
    {
      'target_name': 'tritium_os',
      'sources': ['native/os/addon.cc'],
    },
  ],
}
