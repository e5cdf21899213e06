{
  'includes': ['native/common.gypi', 'native/engine/engine.gyp'],
  'targets': [
    {
      'target_name': 'tritium_os',
      'sources': ['native/os/addon.cc', 'native/os/children.cc'],
    },
    {
      'target_name': 'tritium-guard',
      'type': 'executable',
      'sources': [
        'native/guard/descendants.cc',
        'native/guard/job.cc',
        'native/guard/main.cc',
        'native/guard/options.cc',
        'native/guard/records.cc',
        'native/guard/supervisor.cc',
      ],
    },
  ],
}
