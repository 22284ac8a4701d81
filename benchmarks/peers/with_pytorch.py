"""A plain PyTorch fine-tune: transformers' classifier, a DataLoader, AdamW and a one-cycle rate.

JOB also has `side`, `batch_size` and `autocast`, which turns on bfloat16.
"""

import os
import time
from pathlib import Path
from statistics import mean

import torch
from job import JOB, print_result, read_examples
from PIL import Image
from torchvision import transforms
from transformers import AutoModelForImageClassification

LEARNING_RATE = 2e-5
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CLASSES = sorted(
    {label for split in ("train", "validation", "test") for _, label in read_examples(split)}
)


class Images(torch.utils.data.Dataset):
    def __init__(self, split: str) -> None:
        size = (JOB["side"], JOB["side"])
        augmentation = [
            transforms.RandomResizedCrop(size, scale=(0.5, 1)),
            transforms.RandomHorizontalFlip(),
        ]
        normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        first = augmentation if split == "train" else [transforms.Resize(size)]
        self.transform = transforms.Compose([*first, transforms.ToTensor(), normalise])
        self.rows = read_examples(split)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        path, label = self.rows[index]
        image = Image.open(Path(JOB["source"], path)).convert("RGB")
        return self.transform(image), CLASSES.index(label)


def build_loader(split: str) -> torch.utils.data.DataLoader:
    return torch.utils.data.DataLoader(
        Images(split),
        JOB["batch_size"],
        shuffle=split == "train",
        num_workers=min(8, os.cpu_count() or 1),
        persistent_workers=True,
        pin_memory=DEVICE == "cuda",
    )


def compute_logits(model: torch.nn.Module, images: torch.Tensor) -> torch.Tensor:
    with torch.autocast(DEVICE, torch.bfloat16, enabled=JOB["autocast"]):
        return model(images.to(DEVICE, non_blocking=True)).logits.float()


@torch.no_grad()
def evaluate_model(model: torch.nn.Module, loader: torch.utils.data.DataLoader) -> list[bool]:
    model.eval()
    parts = [compute_logits(model, images).argmax(1).cpu() == labels for images, labels in loader]
    return torch.cat(parts).tolist()


def main() -> None:
    torch.manual_seed(JOB["seed"])
    model = AutoModelForImageClassification.from_pretrained(JOB["model"], num_labels=len(CLASSES))
    model.to(DEVICE)
    train, validation, test = map(build_loader, ("train", "validation", "test"))
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, LEARNING_RATE, JOB["epochs"] * len(train)
    )
    start_time = time.monotonic()
    for _ in range(JOB["epochs"]):
        model.train()
        for images, labels in train:
            logits = compute_logits(model, images)
            labels = labels.to(DEVICE, non_blocking=True)
            torch.nn.functional.cross_entropy(logits, labels, label_smoothing=0.1).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        print("Validation accuracy:", mean(evaluate_model(model, validation)))
    fitting_seconds = time.monotonic() - start_time
    print_result(evaluate_model(model, test), fitting_seconds)


if __name__ == "__main__":
    main()
