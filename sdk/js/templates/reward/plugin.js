/**
 * Rewards a short reply that holds the task's answer.
 * @type {import("#rollout-plugin").Reward}
 */
export function reward(task, rollout) {
  const { answer } = task.columns;
  const words = rollout.reply.match(/\P{White_Space}+/gu)?.length ?? 0;
  const wrong = typeof answer === "string" && !rollout.reply.includes(answer);
  const value = wrong || words === 0 ? 0 : 20 / Math.max(20, words);
  return { value, metrics: { words } };
}
