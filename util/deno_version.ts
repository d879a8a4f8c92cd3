/** The oldest Deno that runs Rematch. Old versions load this file, so it has no imports. */

const MAJOR = 2, MINOR = 9;

/** What to tell a user whose Deno is too old, or undefined if `version` will do. */
export function describeOldDeno(version: string): string | undefined {
  const [major, minor] = version.split(".").map(Number);
  if (major > MAJOR || (major === MAJOR && minor >= MINOR)) return undefined;
  return `Rematch needs Deno ${MAJOR}.${MINOR} or later, and this is Deno ${version}: ` +
    'run "deno upgrade"';
}
