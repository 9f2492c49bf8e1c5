/* The stand-in driver's stream capture: one at a time, in the global mode. It records nothing, and only tells
 * whether some call ruined it. */
#include "tests/doubles/stand_in/stand_in.h"

#include <stdlib.h>

static _Atomic CUstream captured;
static _Atomic CUstreamCaptureStatus status;
static _Thread_local CUstreamCaptureMode thread_mode;

bool ruins_capture(bool always)
{
    if (status == CU_STREAM_CAPTURE_STATUS_NONE || (!always && thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED))
        return false;
    status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    return true;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    CUstreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    REQUIRE_STREAM(stream);
    REQUIRE(stream && mode == CU_STREAM_CAPTURE_MODE_GLOBAL && status == CU_STREAM_CAPTURE_STATUS_NONE,
            NOT_SUPPORTED);
    captured = stream;
    status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *answer)
{
    REQUIRE_STREAM(stream);
    *answer = stream == captured ? status : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
    if (stream == captured)
        status = CU_STREAM_CAPTURE_STATUS_NONE;
    free(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    REQUIRE_STREAM(stream);
    CUstreamCaptureStatus ended = status;
    status = CU_STREAM_CAPTURE_STATUS_NONE;
    *graph = NULL;
    REQUIRE(ended == CU_STREAM_CAPTURE_STATUS_ACTIVE, STREAM_CAPTURE_INVALIDATED);
    return CUDA_SUCCESS;
}
