/* The server's headers from which build.rs generates bindings.rs. */

#include "postgres.h"

/* With these, libpq-be.h includes headers of other libraries, for fields that are not used here. */
#undef USE_OPENSSL
#undef ENABLE_GSS

#include "access/heapam_xlog.h"
#include "access/htup_details.h"
#include "access/nbtree.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_authid.h"
#include "commands/trigger.h"
#include "common/hashfn.h"
#include "executor/executor.h"
#include "executor/spi.h"
#include "libpq/libpq.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lock.h"
#include "storage/lwlock.h"
#include "tcop/utility.h"

/* Makes the address of one of the server's named locks its offset in this array. */
#define MainLWLockArray ((LWLockPadded *) 0)

/* What bindgen cannot read from a macro or an opaque struct, for the compiler to work out. */
static const size_t ADDIN_SHMEM_INIT_LOCK_OFFSET = (size_t) AddinShmemInitLock;
static const size_t PORT_SOCKET_OFFSET = offsetof(Port, sock);
static const uint32 LAST_LOCKTAG_TYPE = LOCKTAG_LAST_TYPE;
