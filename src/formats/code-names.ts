/** The extensions of source code, without their dots. */
export const CODE_EXTENSIONS: readonly string[] = [
  'py pyi pyx pxd',
  'sh bash zsh sbatch',
  'c cc cpp cxx h hpp hxx cu cuh',
  'rs go java scala jl lua r R pl rb js cjs mjs ts sql',
  'j2 jinja jinja2',
].flatMap((group) => group.split(' '));
