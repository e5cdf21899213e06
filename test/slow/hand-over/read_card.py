"""Prints a model card as huggingface_hub parses it, and its text as a Markdown renderer shows it."""

import json
import sys
from html.parser import HTMLParser

from huggingface_hub import ModelCard
from markdown_it import MarkdownIt


class Page(HTMLParser):
    """Collects the tags that occur, and the text of each heading, list item and table row."""

    def __init__(self) -> None:
        super().__init__()
        self.tags: set[str] = set()
        self.blocks: list[list[str]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tags.add(tag)
        if tag in ("h1", "h2", "p", "li", "pre", "tr"):
            self.blocks.append([tag] if tag == "tr" else [tag, ""])
        if tag in ("td", "th"):
            self.blocks[-1].append("")

    def handle_data(self, data: str) -> None:
        if data != "\n":
            self.blocks[-1][-1] += data


card = ModelCard.load(sys.argv[1])
page = Page()
page.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(card.text))
print(json.dumps({"data": card.data.to_dict(), "tags": sorted(page.tags), "blocks": page.blocks}))
