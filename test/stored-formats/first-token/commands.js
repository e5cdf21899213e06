// The commands that made the stored runs, which a later release must be able to repeat.
export const CACHE =
  'campaign teacher-cache --model-dir model --corpus texts --seq-len 8 --output teacher.ttpr'.split(' ');
export const DISTILL =
  'distill distilled/model --text texts --output distilled --planes 2 --steps 4 --seq-len 8 --engine native'.split(
    ' ',
  );
export const EXPORTS = ['gguf', 'hf'].map((format) =>
  `campaign export distilled/model.gguf --format ${format} --output export.${format}`.split(' '),
);
