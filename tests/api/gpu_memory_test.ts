/** Whole runs on a GPU that has too little memory, or that gives wrong results. */

import assert from "node:assert/strict";
import { worstError } from "../../kernels/cases/compare.ts";
import { evaluate, exportRun, loadAgent, type Progress, type TrainOptions } from "../../mod.ts";
import { readTensors } from "../../models/hf/safetensors.ts";
import { testOnWebGpu } from "../support/backends.ts";
import { writeChatModel } from "../support/chat.ts";
import { installFakeGpu } from "../support/fake_gpu.ts";
import { assertRefused } from "../support/folders.ts";
import { workspace } from "../support/training.ts";
