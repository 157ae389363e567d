"""ResNet-18, the default encoder and the paper's, without torchvision or timm.

`architecture` states the network once. The other modules give its layers in float32, in int8 and
under torch.
"""
