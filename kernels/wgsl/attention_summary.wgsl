// What the backward pass needs to know of one query head. Holding it in one array keeps the kernels
// within WebGPU's 8 storage buffers.
struct Summary {
  logSum: f32,
  // dOut · out: the mean of the softmax weights' gradients, under those weights.
  average: f32,
  pathStart: u32,
  pathLength: u32,
}
