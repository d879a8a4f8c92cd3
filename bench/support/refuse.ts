/** Ends a benchmark that was given bad input. */
export function refuse(message: string): never {
  console.error(`error: ${message}`);
  Deno.exit(2);
}
