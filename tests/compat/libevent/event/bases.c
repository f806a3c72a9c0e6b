#include "scenes.h"

#include <event2/thread.h>

BASELESS_SCENE(pthreads) {
    SHOW(evthread_use_pthreads());
}
