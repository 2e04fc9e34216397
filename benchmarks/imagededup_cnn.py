"""Runs imagededup's default CNN method on a folder, with random weights in its network. Runs in its own environment."""

import sys

import torch
from imagededup.methods import CNN
from imagededup.utils import CustomModel
from imagededup.utils.models import MobilenetV3
from torchvision.models import mobilenet_v3_small

if __name__ == "__main__":
    mobilenet = mobilenet_v3_small(weights=None)
    model = torch.nn.Sequential(mobilenet.features, mobilenet.avgpool, torch.nn.Flatten()).eval()
    method = CNN(verbose=False, model_config=CustomModel("random mobilenet", model, MobilenetV3.transform))
    # Random weights make all images alike. This threshold keeps that from costing it the time to list every pair.
    method.find_duplicates(sys.argv[1], min_similarity_threshold=1.0)
