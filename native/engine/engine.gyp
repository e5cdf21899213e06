{
  'variables': {
    # Without contraction every rounding is the one written in the source, on any processor.
    'engine_cflags': ['-O3', '-ffp-contract=off', '-fno-math-errno', '-fvisibility=hidden'],
  },
  'targets': [
    {
      'target_name': 'tritium_engine',
      'include_dirs': ['.'],
      'cflags': ['<@(engine_cflags)'],
      'sources': [
        'addon/addon.cc',
        'addon/argument.cc',
        'addon/parse.cc',
        'kernels/processor.cc',
        'kernels/reference.cc',
        'kernels/tuned.cc',
        'model/architecture.cc',
        'model/attention.cc',
        'model/decoder.cc',
        'model/fixed_model.cc',
        'model/forward.cc',
        'model/inference.cc',
        'model/linear.cc',
        'model/quantiser.cc',
        'model/salt_rows.cc',
        'model/source.cc',
        'model/weights.cc',
        'support/arena.cc',
        'support/file.cc',
        'support/thread_pool.cc',
        'training/backward.cc',
        'training/export.cc',
        'training/loss.cc',
        'training/optimiser.cc',
        'training/parameters.cc',
        'training/student.cc',
      ],
      'conditions': [
        ['target_arch=="x64"', {'dependencies': ['tritium_engine_avx2', 'tritium_engine_avx512']}],
      ],
    },
  ],
  'conditions': [
    ['target_arch=="x64"', {
      'targets': [
        {
          'target_name': 'tritium_engine_avx2',
          'type': 'static_library',
          'include_dirs': ['.'],
          'defines': ['TRITIUM_AVX2'],
          'cflags': ['<@(engine_cflags)', '-mavx2', '-mfma'],
          'sources': ['kernels/tuned.cc'],
        },
        {
          'target_name': 'tritium_engine_avx512',
          'type': 'static_library',
          'include_dirs': ['.'],
          'defines': ['TRITIUM_AVX512'],
          'cflags': ['<@(engine_cflags)', '-mavx512f', '-mfma'],
          'sources': ['kernels/tuned.cc'],
        },
      ],
    }],
  ],
}
