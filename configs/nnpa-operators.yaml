# ONNX's own cases for the operators that NNPA takes, at the tolerances of onnx-mlir's NNPA tests.
# It is red while the compiler gets any wrong, and for each case that it leaves on the CPU.
defaults:
  backend: onnx-mlir
  test: [-O3 --maccel=NNPA --march=z16, -O3 --maccel=NNPA --march=z17]
  rtol: 0.05
  atol: 0.01
  allow-unsupported: true
  timeout: 300
  exclude: ["*_expanded*", "*int8*", "*int16*", "*int32*", "*int64*", "*_float64"]
cases:
  - model:
      - onnx://test_add*
      - onnx://test_averagepool_2d*
      - onnx://test_basic_conv*
      - onnx://test_batchnorm*
      - onnx://test_conv_with*
      - onnx://test_convtranspose*
      - onnx://test_div*
      - onnx://test_exp
      - onnx://test_exp_*
      - onnx://test_gelu*
      - onnx://test_gemm*
      - onnx://test_globalaveragepool*
      - onnx://test_gru*
      - onnx://test_leakyrelu*
      - onnx://test_log
      - onnx://test_log_*
      - onnx://test_logsoftmax*
      - onnx://test_lstm*
      - onnx://test_matmul_*
      - onnx://test_max_*
      - onnx://test_maxpool_2d*
      - onnx://test_min_*
      - onnx://test_mul*
      - onnx://test_pow*
      - onnx://test_reduce_max*
      - onnx://test_reduce_mean*
      - onnx://test_reduce_min*
      - onnx://test_relu
      - onnx://test_sigmoid*
      - onnx://test_softmax_*
      - onnx://test_softplus*
      - onnx://test_sqrt*
      - onnx://test_sub*
      - onnx://test_sum*
      - onnx://test_tanh*
