/**
 * A credit rule with leave-one-out baselines, as in RLOO. An attempt earns the rewards from there to
 * the end of its rollout, less what the group's other rollouts earn on average from that attempt on.
 *
 *     deno task train --env kuhn --method examples/leave_one_out.ts
 */

import type { CreditRule, Rollout } from "../mod.ts";

function rewardFrom({ attempts }: Rollout, first: number): number {
  return attempts.slice(first).reduce((sum, { reward }) => sum + reward, 0);
}

const leaveOneOut: CreditRule = (groups) =>
  groups.map((group) =>
    group.map((rollout) => {
      const others = group.filter((other) => other !== rollout);
      return rollout.attempts.map((_, attempt) => {
        const total = others.reduce((sum, other) => sum + rewardFrom(other, attempt), 0);
        return rewardFrom(rollout, attempt) - total / others.length;
      });
    })
  );

export default leaveOneOut;
