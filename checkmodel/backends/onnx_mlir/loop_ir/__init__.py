"""An interpreter for the IR between the ONNX dialect and LLVM's. It says what that IR computes, with no compiler."""
