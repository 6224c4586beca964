"""A POMO training step: six transformer layers of width 128, and a tour from every city of 32 instances."""

import torch
from turns import our_steps, serve, timed

STEPS, BATCH = 2, 32


def ours(cities):
    model = "model={encoder: gat, graph: full, layers: 6, norm: layer}"
    settings = [model, f"data.cities={cities}", "baseline.name=shared", f"train.batch_size={BATCH}"]
    return timed(our_steps("tsp", "paper", settings)[0], STEPS)


def rl4co(cities):
    """Its own training step, without Lightning's loop or the check of each solution."""
    from rl4co.envs import TSPEnv
    from rl4co.models import POMO

    env = TSPEnv(generator_params={"num_loc": int(cities)}, check_solution=False)
    model = POMO(env)
    model.log_metrics = lambda *_, **__: {}
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)

    def step():
        model.shared_step(env.generator(BATCH), 0, "train")["loss"].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()

    return timed(step, STEPS)


if __name__ == "__main__":
    serve(globals())
