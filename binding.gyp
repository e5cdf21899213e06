{
  'includes': ['native/common.gypi', 'native/engine/engine.gyp'],
  'targets': [
    {
      'target_name': 'tritium_os',
      'sources': ['native/os/addon.cc', 'native/os/children.cc', 'native/os/settings.cc', 'native/os/inotify.cc'],
    },
    {
      'target_name': 'tritium-exec',
      'type': 'executable',
      'sources': ['native/os/exec.cc'],
    },
    {
      'target_name': 'tritium-guard',
      'type': 'executable',
      'dependencies': ['tritium-exec'],
      'sources': [
        'native/guard/crashes.cc',
        'native/guard/heartbeat.cc',
        'native/guard/job.cc',
        'native/guard/leftovers.cc',
        'native/guard/main.cc',
        'native/guard/memory.cc',
        'native/guard/options.cc',
        'native/guard/outputs.cc',
        'native/guard/processes.cc',
        'native/guard/programs.cc',
        'native/guard/records.cc',
        'native/guard/signals.cc',
        'native/guard/stop.cc',
        'native/guard/supervisor.cc',
      ],
    },
  ],
}
