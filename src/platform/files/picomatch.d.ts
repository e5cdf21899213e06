declare module 'picomatch' {
  interface Options {
    readonly dot?: boolean;
    readonly nonegate?: boolean;
    readonly noextglob?: boolean;
    readonly posix?: boolean;
  }
  export default function picomatch(glob: string, options?: Options): (path: string) => boolean;
}
