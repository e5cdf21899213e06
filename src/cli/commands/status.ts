import { Option, type Command } from 'commander';
import { RUN, wholeNumber } from '../shared/io.js';
import { showStatus } from '../status/show.js';

export const examples = [
  'status  # every run',
  'status tune --watch',
  'status tune --all  # every stage, however many',
  'status tune --at 120  # after event 120; `tritium log` numbers them',
];

export function define(command: Command): void {
  command
    .argument('[run]', RUN)
    .option('--watch', 'keep updating until nothing is running')
    .addOption(new Option('--all', 'show everything, even if it overflows the screen').conflicts('watch'))
    .addOption(
      new Option('--at <seq>', 'show the state as of this event').argParser(wholeNumber).conflicts('watch'),
    )
    .action(showStatus);
}
