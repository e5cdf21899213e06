{
  'includes': ['native/common.gypi'],
  'targets': [
    {
      'target_name': 'tritium_os',
      'sources': ['native/os/addon.cc'],
    },
  ],
}
