import type { Opponent } from "../../envs/environment.ts";
import hiddenGoal from "../../examples/hidden_goal.ts";
import { assertNear, attempt, ceilingOf } from "./support.ts";

Deno.test("a binary search over attempts reaches the hidden goal's ceilings", async () => {
  const instances = 4000;
  const success = [0, 0, 0];
  for (let instance = 0; instance < instances; instance++) {
    let door = 4;
    const agent: Opponent = () => String(door);
    for (const [index, step] of [2, 1, 0].entries()) {
      const { won, observation } = (await attempt(hiddenGoal, { instance, agent })).outcome;
      if (won) success[index] += 1 / instances;
      else door += observation === "higher" ? step : -step;
    }
  }
  const ceiling = await ceilingOf(hiddenGoal, {}, { attempts: 5 });
  assertNear(ceiling.success, [1 / 8, 3 / 8, 7 / 8, 1, 1]);
  assertNear(success, ceiling.success!.slice(0, 3), 0.025);
});

Deno.test("a hidden goal that moves between attempts leaves only blind guesses", async () => {
  const { success } = await ceilingOf(hiddenGoal, {}, { freshInstances: true });
  assertNear(success, [1 / 8, 15 / 64, 169 / 512]);
});
