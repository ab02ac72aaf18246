"""What the fixes of a DataLoader share."""

from __future__ import annotations

from typing import Any, Callable, Sequence

from ..edits import Site, Sources
from ..injector import Injector
from .fix import Fix, here


class LoaderFix(Fix):
    """It changes a loader when a pass over it begins, so that one which no trial uses is not edited."""

    keyword = ""
    why_no_effect = "no DataLoader was used"

    def change(self, loader: Any) -> bool:
        """Returns whether the fix has taken effect. A loader forbids some changes, so `vars` makes them."""
        raise NotImplementedError

    def put_in(self, injector: Injector) -> None:
        # By the dataset's id, since trainers make a loader of their own from the user's.
        made_at: dict[int, list[Site]] = {}

        def create(original: Callable[..., None], loader: Any, *args: Any, **kwargs: Any) -> None:
            original(loader, *args, **kwargs)
            sites, site = made_at.setdefault(id(loader.dataset), []), here()
            sites += [site] * (site not in sites)

        def iterate(original: Callable[..., Any], loader: Any) -> Any:
            if self.change(loader):
                for site in made_at.get(id(loader.dataset), [[]]):
                    self.took_effect(site)
            return original(loader)

        def after_import(torch: Any) -> None:
            injector.wrap(torch.utils.data.DataLoader, "__init__", create)
            injector.wrap(torch.utils.data.DataLoader, "__iter__", iterate)

        injector.after_import("torch", after_import)

    def edit(self, sources: Sources, sites: Sequence[Site]) -> None:
        value = self.value or "True"
        if not sources.set_keyword(sites, r"\w*Loader", self.keyword, value):
            sources.set_in_trainer(sites, r"\w*TrainingArguments", f"dataloader_{self.keyword}", value)
