"""A real OpenEnv server on loopback: `openenv_server.py PORT SESSIONS`.

/guess/ws is TextArena's GuessTheNumber and /catch/ws is OpenSpiel's Catch. Their fields have the
names that OpenEnv's own wrappers use. /shout/ws is an MCP environment with one tool. It prints its
port once it listens; 0 takes a free one.
"""

import random
import socket
import sys
import threading

import fastapi
import fastmcp
import uvicorn

# The optional web page is not needed, and importing its toolkit is most of the start-up time.
sys.modules["gradio"] = None

from openenv.core import env_server

# TextArena seeds and draws from Python's one global generator, and sessions run on threads.
GLOBAL_RANDOM = threading.Lock()


class Game(env_server.Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    @property
    def state(self):
        return env_server.State()


class Say(env_server.Action):
    message: str


class Dialogue(env_server.Observation):
    messages: list[dict]


class Guess(Game):
    """Two guesses at a number from 1 to 16. Each observation holds the whole game so far."""

    def reset(self, seed=None):
        import textarena

        with GLOBAL_RANDOM:
            self.game = textarena.make("GuessTheNumber-v0", max_number=16, max_turns=1)
            self.game.reset(num_players=1, seed=seed)
        return self.observe(done=False)

    def step(self, action):
        done, _ = self.game.step(action.message)
        return self.observe(done)

    def observe(self, done):
        _, text = self.game.get_observation()
        message = {"sender_id": -1, "content": text, "category": "MESSAGE"}
        reward = self.game.state.rewards[0] if done else 0
        return Dialogue(messages=[message], reward=reward, done=done)


class Move(env_server.Action):
    action_id: int


class Position(env_server.Observation):
    info_state: list[float]
    legal_actions: list[int]


class Catch(Game):
    """A ball falls down one of three columns, towards a paddle."""

    def reset(self, seed=None):
        import pyspiel

        self.game = pyspiel.load_game("catch", {"rows": 3, "columns": 3}).new_initial_state()
        self.game.apply_action(random.Random(seed).choice(self.game.legal_actions()))
        return self.observe()

    def step(self, action):
        self.game.apply_action(action.action_id)
        return self.observe()

    def observe(self):
        return Position(
            info_state=self.game.observation_tensor(0),
            legal_actions=self.game.legal_actions(),
            reward=self.game.returns()[0],
            done=self.game.is_terminal(),
        )


class Shout(Game, env_server.MCPEnvironment):
    def __init__(self):
        tools = fastmcp.FastMCP("shout")

        @tools.tool
        def shout(word: str, times: int) -> str:
            return " ".join([word.upper()] * times)

        super().__init__(tools)

    def reset(self, seed=None):
        return env_server.Observation(metadata={"message": "Say a word."})

    def _step_impl(self, action, **_):
        raise ValueError("only tools can be called")


GAMES = {
    "guess": (Guess, Say, Dialogue),
    "catch": (Catch, Move, Position),
    "shout": (Shout, env_server.CallToolAction, env_server.CallToolObservation),
}

if __name__ == "__main__":
    port, sessions = map(int, sys.argv[1:])
    app = fastapi.FastAPI()
    for name, game in GAMES.items():
        app.mount(f"/{name}", env_server.create_fastapi_app(*game, max_concurrent_envs=sessions))
    listener = socket.create_server(("127.0.0.1", port))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
