"""Rewriters that turn convolutions and batch normalization into the calls that cuDNN offers."""

from xlabench.passes.cudnn.batch_norm import CudnnBatchNormRewriter
from xlabench.passes.cudnn.convolution import CudnnConvolutionRewriter

__all__ = ["CudnnBatchNormRewriter", "CudnnConvolutionRewriter"]
