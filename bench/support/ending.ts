/** How a child process ended. One killed for its memory prints nothing, so only this says why. */
export function endingOf({ signal, code }: Deno.CommandStatus): string {
  return signal ? `was ended by ${signal}` : `exited with ${code}`;
}

/** For a run whose standard error was piped. */
export function failureOf(output: Deno.CommandOutput): Error {
  return new Error(`a run ${endingOf(output)}:\n${new TextDecoder().decode(output.stderr)}`);
}
