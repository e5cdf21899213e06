import { Option, type Command } from 'commander';
import type { Verb } from './program.js';
import { RUN, wholeNumber } from './shared/arguments.js';

export function statusVerb(verb: Verb): Command {
  return verb('status', 'show how far along runs are, and what to do next')
    .argument('[run]', RUN)
    .option('--watch', 'keep showing it until nothing is running')
    .addOption(new Option('--all', 'show all of it, though it overflows the screen').conflicts('watch'))
    .addOption(
      new Option('--at <seq>', 'show it as it stood at this event').argParser(wholeNumber).conflicts('watch'),
    );
}
