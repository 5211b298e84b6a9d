"""Trains a small classifier on DIRECTORY/CLASS/NAME.jpg: `torchrun train.py DIRECTORY`."""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler

EPOCHS = 2
SIDE = 64


class Photos(Dataset):
    def __init__(self, directory: Path) -> None:
        self.files = sorted(directory.glob("*/*.jpg"))
        names = sorted({file.parent.name for file in self.files})
        self.classes = {name: number for number, name in enumerate(names)}

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        file = self.files[index]
        pixels = Image.open(file).convert("RGB").resize((SIDE, SIDE)).tobytes()
        image = torch.frombuffer(bytearray(pixels), dtype=torch.uint8).view(SIDE, SIDE, 3)
        return image.permute(2, 0, 1) / 255, self.classes[file.parent.name]


def main(directory: Path) -> None:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    torch.distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")

    photos = Photos(directory)
    sampler = DistributedSampler(photos)
    loader = DataLoader(photos, batch_size=64, sampler=sampler, num_workers=4)
    layers = nn.Sequential(
        nn.Conv2d(3, 16, kernel_size=4, stride=4),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(SIDE * SIDE, len(photos.classes)),
    )
    model = nn.parallel.DistributedDataParallel(layers.to(device))
    optimizer = torch.optim.Adam(model.parameters())

    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        began, seen = time.monotonic(), 0
        for images, labels in loader:
            loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            seen += len(labels)
        took = time.monotonic() - began
        print(f"epoch {epoch}: {seen} images in {took:.1f} s, loss {loss.item():.3f}", flush=True)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
