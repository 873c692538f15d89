"""A subclass whose call drafts an answer and then revises it."""

from common import model, search
from strands import Agent


class Careful(Agent):
    def __call__(self, prompt, **options):
        draft = super().__call__(f"Draft: {prompt}", **options)
        return super().__call__(f"Revise: {draft}", **options)


agent = Careful(model=model, system_prompt="You are a writer.", tools=[search])

if __name__ == "__main__":
    print(f"\n{agent('Which knot?')}")
